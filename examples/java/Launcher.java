import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.rallypoint.RallypointException;
import org.rallypoint.Tracker;

/** Starts a tracker and N copies of a command, in any language: {@code java Launcher N COMMAND...}. */
public final class Launcher {
  private Launcher() {}

  /** Exits with 0 if the job succeeds, and otherwise shows its first cause. */
  public static void main(String[] arguments) throws InterruptedException {
    if (arguments.length < 2 || !arguments[0].matches("[0-9]{1,6}")) {
      System.err.println("usage: java Launcher N COMMAND...");
      System.exit(2);
    }
    try {
      launch(Integer.parseInt(arguments[0]), List.of(arguments).subList(1, arguments.length));
    } catch (RallypointException | IOException error) {
      System.err.println("the job failed: " + error.getMessage());
      System.exit(1);
    }
  }

  private static void launch(int count, List<String> command) throws IOException, InterruptedException {
    List<Process> workers = new ArrayList<>();
    try (Tracker tracker = new Tracker(Map.of("workers", count, "host", "127.0.0.1"))) {
      for (int index = 0; index < count; index++) {
        String task = Integer.toString(index);
        ProcessBuilder builder = new ProcessBuilder(command).inheritIO();
        builder.environment().putAll(tracker.workerEnv());
        builder.environment().put("RALLYPOINT_TASK_ID", task);
        Process worker = builder.start();
        workers.add(worker);
        // Otherwise the others would wait out join_timeout for a worker that ended before it joined.
        worker.onExit().thenRun(() -> tracker.reportExit(task, "exited with status " + worker.exitValue()));
      }
      tracker.waitFor();
      for (Process worker : workers) {
        if (worker.waitFor() != 0) {
          throw new IOException("a worker exited with status " + worker.exitValue() + " after it had left the group");
        }
      }
    } finally {
      workers.forEach(Process::destroy);
    }
  }
}
