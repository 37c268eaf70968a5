// Send events to gridmedian and read two results, with Kafka's Java client and Apache Avro. From the project's root:
//
//   gridmedian run --features x,y -k 2 --window 500 --partitions 1
//   java -cp 'jars/*' examples/RoundTrip.java 127.0.0.1:9092 gridmedian-events gridmedian-centers
//
// jars/ holds org.apache.kafka:kafka-clients, org.apache.avro:avro and their dependencies.

import java.io.File;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.Future;
import org.apache.avro.Schema;
import org.apache.avro.generic.*;
import org.apache.avro.message.*;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.serialization.*;

public class RoundTrip {
    public static void main(String[] arguments) throws Exception {
        produce(arguments[0], arguments[1]);
        subscribe(arguments[0], arguments[2]);
    }

    static void produce(String brokers, String topic) throws Exception {
        var schema = new Schema.Parser().parse(new File("schemas/event.avsc"));
        var encoder = new BinaryMessageEncoder<GenericRecord>(GenericData.get(), schema);
        var random = new Random();
        var deliveries = new ArrayList<Future<RecordMetadata>>();
        Map<String, Object> settings = Map.of("bootstrap.servers", brokers);
        try (var producer = new KafkaProducer<String, ByteBuffer>(
                settings, new StringSerializer(), new ByteBufferSerializer())) {
            for (int number = 0; number < 1000; number++) {
                boolean far = number % 4 == 0;
                double x = random.nextGaussian(far ? 50 : 10, 1), y = random.nextGaussian(far ? 80 : 20, 1);
                var event = new GenericRecordBuilder(schema).set("features", Map.of("x", x, "y", y)).build();
                deliveries.add(producer.send(new ProducerRecord<>(topic, encoder.encode(event))));
            }
            for (var delivery : deliveries) delivery.get();
        }
    }

    static void subscribe(String brokers, String topic) throws Exception {
        var schema = new Schema.Parser().parse(new File("schemas/result.avsc"));
        var decoder = new BinaryMessageDecoder<GenericRecord>(GenericData.get(), schema);
        decoder.addSchema(new Schema.Parser().parse(new File("schemas/0.1.0/result.avsc")));
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", brokers,
            "group.id", topic + "-java-example",
            "auto.offset.reset", "earliest",
            // Java's default shows results of aborted transactions, as duplicates.
            "isolation.level", "read_committed");
        try (var consumer = new KafkaConsumer<String, byte[]>(
                settings, new StringDeserializer(), new ByteArrayDeserializer())) {
            consumer.subscribe(List.of(topic));
            for (int seen = 0; seen < 2; ) {
                for (var message : consumer.poll(Duration.ofMillis(200))) {
                    var result = decoder.decode(message.value());
                    if ((Boolean) result.get("final")) {
                        System.out.println(result);
                        seen++;
                    }
                }
            }
        }
    }
}
