import java.util.Map;
import org.apache.kafka.common.errors.InvalidConfigurationException;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses topic settings as managed clusters do. The start of a topic's name says which cluster. */
public class ManagedPolicy implements CreateTopicPolicy {
    private static final long LEAST_SEGMENT_BYTES = 50 << 20;

    @Override
    public void validate(RequestMetadata request) {
        String cluster = request.topic().split("-")[0];
        request.configs().forEach((name, value) -> {
            if (cluster.equals("confluent") && confluentRefuses(name, value)) {
                throw new PolicyViolationException(name + " cannot be " + value);
            }
            // Kafka's other error for a refused setting, so that both are tested.
            if (cluster.equals("serverless") && !name.equals("cleanup.policy")) {
                throw new InvalidConfigurationException(name + " cannot be set");
            }
            if (cluster.equals("uncompacted") && value.equals("compact")) {
                throw new PolicyViolationException("no topic may be compacted");
            }
        });
    }

    private static boolean confluentRefuses(String name, String value) {
        return name.equals("min.cleanable.dirty.ratio")
            || name.equals("segment.bytes") && Long.parseLong(value) < LEAST_SEGMENT_BYTES;
    }

    @Override
    public void configure(Map<String, ?> configs) {}

    @Override
    public void close() {}
}
