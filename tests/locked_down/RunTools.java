import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import org.apache.kafka.common.utils.Exit;
import org.apache.kafka.tools.AclCommand;
import org.apache.kafka.tools.TopicCommand;

/** Runs Kafka's own tools, one call a line with tabs between words, sparing a JVM for each. */
public class RunTools {
    public static void main(String[] arguments) throws Exception {
        Exit.setExitProcedure((status, message) -> {
            if (status != 0) System.exit(status);
        });
        for (String line : Files.readAllLines(Path.of(arguments[0]))) {
            String[] words = line.split("\t");
            String[] options = Arrays.copyOfRange(words, 1, words.length);
            switch (words[0]) {
                case "kafka-topics.sh" -> TopicCommand.main(options);
                case "kafka-acls.sh" -> AclCommand.main(options);
                default -> throw new IllegalArgumentException(words[0]);
            }
        }
    }
}
