from keryx.cli import main

main()
