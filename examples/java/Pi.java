import java.util.Locale;
import org.rallypoint.Communicator;

/** Each worker integrates its share of 4 / (1 + x * x) from 0 to 1; together that is pi. */
public final class Pi {
  private static final int STEPS = 1_000_000;

  private Pi() {}

  /** Runs under any launcher, or alone. */
  public static void main(String[] arguments) {
    Communicator.call(comm -> {
      double[] area = new double[1];
      for (int step = comm.rank(); step < STEPS; step += comm.worldSize()) {
        double x = (step + 0.5) / STEPS;
        area[0] += 4 / (1 + x * x) / STEPS;
      }
      comm.allreduce(area);
      if (comm.rank() == 0) {
        System.out.printf(Locale.ROOT, "pi is %.9f, from %d workers%n", area[0], comm.worldSize());
      }
      return area[0];
    });
  }
}
