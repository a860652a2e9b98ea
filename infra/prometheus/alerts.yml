groups:
  - name: keryx
    rules:
      - alert: KeryxNoKeeper
        expr: absent(keryx_workers{role="keeper"})
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No keeper is reporting from Postgres.
          description: >-
            No job is accepted, no result is published and no lost step is rescued, though nothing
            is lost either. If KeryxServerUnreachable fires too, mend that first. Otherwise see why
            the keepers are not running, or not scraped: `keryx doctor` says whether one is alive.

      - alert: KeryxServerUnreachable
        expr: min by (server) (keryx_server_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A worker cannot reach {{ $labels.server }}.
          description: >-
            Workers wait and go on by themselves when the server is back, so do not restart them:
            finished steps are holding their results. Their logs give the cause in one line. If only
            some are affected, look at network policies, credentials and the server's connection
            limit.

      - alert: KeryxRoleHasNoWorker
        expr: >-
          max by (role) (keryx_steps{state="ready"}) > 0 and max by (role) (keryx_workers) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Role {{ $labels.role }} has steps to run and no worker.
          description: >-
            Start `keryx worker --role` for it. If its pods restart in a loop, the last line of
            their log names the cause, most often an app that does not load. A role that is new in
            your app needs a Deployment of its own.

      - alert: KeryxStepsWaitTooLong
        expr: max by (role) (keryx_oldest_ready_step_seconds) > 120
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A step of role {{ $labels.role }} has been ready for {{ $value | humanizeDuration }}.
          description: >-
            Compare busy slots with slots on the fleet dashboard. If they are full, add workers, up
            to the partition count, or raise KERYX_CONCURRENCY; if run times have risen too, the
            model server or a tool is the limit, and more workers will not help. If slots are free,
            run `keryx doctor`: no live worker may offer that agent or graph.

      - alert: KeryxJobsAreFailing
        expr: >-
          sum by (target) (increase(keryx_job_seconds_count{status="failed"}[15m])) >= 3 and sum by
          (target) (increase(keryx_job_seconds_count{status="failed"}[15m])) / sum by (target)
          (increase(keryx_job_seconds_count[15m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the jobs of {{ $labels.target }} fail.
          description: >-
            Open a failed job's trace from the jobs dashboard, or run `keryx jobs --status failed`
            and `keryx show ID`. Once the cause is mended, `keryx retry ID` goes on from the failed
            step. The target `unknown` means that senders name an agent or graph that no worker has.

      - alert: KeryxMessagesRejected
        expr: sum(increase(keryx_dead_letters_total{kind="rejected_message"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Messages on the jobs topic were rejected.
          description: >-
            `keryx dlq list` gives each one's cause, and `keryx dlq show N` its bytes. Tell whoever
            produces them, then correct each with `keryx dlq redrive`. Nothing else is held up.

      - alert: KeryxWorkersKeepDying
        expr: sum by (role) (increase(keryx_rescues_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Workers of role {{ $labels.role }} keep being lost in mid-step.
          description: >-
            Look for out-of-memory kills, evictions, and a grace period shorter than the drain.
            Workers that are alive but miss their lease are starved of CPU, or run code that holds
            the GIL: give them more CPU, or raise KERYX_LEASE_SECONDS. One step that kills its
            workers is found and failed without your help.

      - alert: KeryxOutcomeUnknown
        expr: max(keryx_open_waits{reason="outcome_unknown"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A call that must not be repeated was cut off, and its job waits.
          description: >-
            `keryx jobs --status waiting` and `keryx show ID` give the tool and its arguments. Check
            in the other system whether the call took effect, and answer with `keryx resume`: done,
            retry or fail. If it follows each deploy, lengthen the tool workers' drain.

      - alert: KeryxNobodyAnswers
        expr: max by (reason) (keryx_oldest_wait_seconds{reason!="outcome_unknown"}) > 86400
        labels: {severity: info}
        annotations:
          summary: A wait for {{ $labels.reason }} has been open for {{ $value | humanizeDuration }}.
          description: >-
            The job holds no worker, but it holds up its thread. Answer it or cancel the job.
            KERYX_WAIT_WEBHOOK tells people of each new wait, and KERYX_WAIT_SECONDS makes waits
            expire.

      - alert: KeryxCannotPublish
        expr: max by (kind) (keryx_outbox{state="retried"}) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Publishing of kind {{ $labels.kind }} keeps failing.
          description: >-
            It stays in Postgres and is tried again, but those who read the topic or the webhook
            hear nothing. The keeper's log says why: most often a missing topic or ACL, which `keryx
            doctor` names, or a webhook that answers with errors.

      - alert: KeryxStepEventsAreLost
        expr: >-
          sum by (role) (rate(keryx_claims_total{source="postgres"}[10m])) / sum by (role)
          (rate(keryx_claims_total[10m])) > 0.2
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Role {{ $labels.role }} finds its steps in Postgres, not on Kafka.
          description: >-
            Jobs go on, but each such step is seconds late. Look in the workers' logs for Kafka
            errors, and check that all have the same KERYX_KAFKA and topic prefix, and that the role
            has no more workers than partitions.
