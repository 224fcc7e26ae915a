summary: Slow every step of the scheduler down, for `diagnose` to find
edits:
  - file: vllm/v1/core/sched/scheduler.py
    replace: "class Scheduler(SchedulerInterface):"
    with: |-
      def count_slowly() -> None:
          for _ in range(10_000_000):
              pass


      class Scheduler(SchedulerInterface):
  - file: vllm/v1/core/sched/scheduler.py
    replace: self.current_step += 1
    with: self.current_step += 1; count_slowly()
