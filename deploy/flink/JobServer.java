import java.util.List;
import org.apache.beam.model.pipeline.v1.RunnerApi;
import org.apache.beam.runners.flink.FlinkJobInvoker;
import org.apache.beam.runners.flink.FlinkJobServerDriver;
import org.apache.beam.runners.flink.FlinkJobServerDriver.FlinkServerConfiguration;
import org.apache.beam.runners.flink.FlinkPipelineOptions;
import org.apache.beam.runners.flink.FlinkPipelineRunner;
import org.apache.beam.runners.jobsubmission.JobInvocation;
import org.apache.beam.runners.jobsubmission.PortablePipelineRunner;
import org.apache.beam.sdk.io.FileSystems;
import org.apache.beam.sdk.options.PipelineOptionsFactory;
import org.apache.beam.vendor.guava.v32_1_2_jre.com.google.common.util.concurrent.ListeningExecutorService;

/**
 * Beam's job server for Flink, with two things left out: the Google Cloud Storage client that Beam's own main
 * sets up, and the upload of the class path with each job, as this cluster runs on the same jars.
 */
public class JobServer extends FlinkJobInvoker {
  JobServer(FlinkServerConfiguration configuration) {
    super(configuration);
  }

  @Override
  protected JobInvocation createJobInvocation(
      String id,
      String retrievalToken,
      ListeningExecutorService executor,
      RunnerApi.Pipeline pipeline,
      FlinkPipelineOptions options,
      PortablePipelineRunner uploadingRunner) {
    FlinkPipelineRunner runner = new FlinkPipelineRunner(options, System.getenv("FLINK_CONF_DIR"), List.of());
    return super.createJobInvocation(id, retrievalToken, executor, pipeline, options, runner);
  }

  public static void main(String[] args) {
    FileSystems.setDefaultPipelineOptions(PipelineOptionsFactory.create());
    FlinkServerConfiguration configuration = FlinkJobServerDriver.parseArgs(args);
    FlinkJobServerDriver.fromConfig(configuration, () -> new JobServer(configuration)).run();
  }
}
