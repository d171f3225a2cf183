import java.io.Serializable;
import java.util.HashMap;
import java.util.Map;
import org.apache.spark.BarrierTaskContext;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.rdd.RDD;
import org.rallypoint.Communicator;
import org.rallypoint.Tracker;
import scala.Function1;
import scala.Option;
import scala.collection.Iterator;
import scala.reflect.ClassTag;

/** A Spark barrier stage in which every task learns the mean of all partitions: {@code SparkMean WORKERS}. */
public final class SparkMean {
  private SparkMean() {}

  /** Runs on the driver, as the tracker does. */
  public static void main(String[] arguments) {
    int workers = Integer.parseInt(arguments[0]);
    try (JavaSparkContext spark = new JavaSparkContext(new SparkConf().setAppName("SparkMean"));
        Tracker tracker = new Tracker(Map.of(
            "workers", workers,
            "host", spark.getConf().get("spark.driver.bindAddress", spark.getConf().get("spark.driver.host")),
            "advertise", spark.getConf().get("spark.driver.host"),
            "max_attempts", spark.getConf().get("spark.stage.maxConsecutiveAttempts", "4")))) {
      RDD<Object> numbers = spark.sc().range(1, 1001, 1, workers);
      ClassTag<Double> doubles = ClassTag.apply(Double.class);
      RDD<Double> means = numbers.barrier().mapPartitions(new Task(tracker.workerArgs()), false, doubles);
      // Spark retries a barrier stage only if it is not the job's last, hence the shuffle.
      System.out.println("the means are " + means.toJavaRDD().repartition(1).collect());
      tracker.waitFor();
    }
  }

  private static final class Task implements Function1<Iterator<Object>, Iterator<Double>>, Serializable {
    private static final long serialVersionUID = 1L;

    private final HashMap<String, Object> workerArgs;

    Task(Map<String, Object> workerArgs) {
      this.workerArgs = new HashMap<>(workerArgs);
    }

    @Override
    public Iterator<Double> apply(Iterator<Object> numbers) {
      long[] sumAndCount = new long[2];
      while (numbers.hasNext()) {
        sumAndCount[0] += (Long) numbers.next();
        sumAndCount[1]++;
      }
      BarrierTaskContext context = BarrierTaskContext.get();
      workerArgs.put("task_id", context.partitionId());
      // When Spark runs the stage again, the higher attempt cancels what is left of the old group.
      workerArgs.put("attempt", context.stageAttemptNumber());
      Communicator.call(workerArgs, comm -> comm.allreduce(sumAndCount));
      return Option.apply((double) sumAndCount[0] / sumAndCount[1]).iterator();
    }
  }
}
