import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewPartitionReassignment;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.compress.Compression;
import org.apache.kafka.common.record.MemoryRecords;
import org.apache.kafka.common.record.RecordBatch;
import org.apache.kafka.common.record.TimestampType;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Apache Kafka's Java client, as a test peer. The argument selects an action, and stdin has its request as JSON, in
 * which bytes are arrays of numbers. Run it with `dev/kafka java`.
 */
public class JavaClient {
    public static void main(String[] arguments) throws Exception {
        JsonNode request = new ObjectMapper().readTree(System.in);
        switch (arguments[0]) {
            case "produce" -> runProducers(request);
            case "write-segments" -> writeSegments(request);
            case "reassign" -> reassignPartitions(request);
            default -> throw new IllegalArgumentException("unknown action " + arguments[0]);
        }
    }

    /** Creates a producer for each element of `producers`, and runs `operations` on them in order. */
    static void runProducers(JsonNode request) throws Exception {
        var producers = new ArrayList<KafkaProducer<byte[], byte[]>>();
        for (JsonNode settings : request.get("producers")) {
            var config = new HashMap<String, Object>();
            config.put("bootstrap.servers", request.get("servers").asText());
            settings.forEach(setting -> config.put(setting.get(0).asText(), setting.get(1).asText()));
            producers.add(new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer()));
        }
        var deliveries = new ArrayList<Future<?>>();
        for (JsonNode entry : request.get("operations")) {
            var producer = producers.get(entry.get(0).asInt());
            JsonNode operation = entry.get(1);
            switch (operation.get("type").asText()) {
                case "Send" -> deliveries.add(producer.send(buildRecord(operation)));
                case "Flush" -> producer.flush();
                case "InitTransactions" -> producer.initTransactions();
                case "Begin" -> producer.beginTransaction();
                case "Commit" -> producer.commitTransaction();
                case "Abort" -> producer.abortTransaction();
                default -> throw new IllegalArgumentException("unknown operation " + operation);
            }
        }
        producers.forEach(KafkaProducer::close);
        for (Future<?> delivery : deliveries) {
            delivery.get();
        }
    }

    static ProducerRecord<byte[], byte[]> buildRecord(JsonNode operation) {
        JsonNode fields = operation.get("record");
        var record = new ProducerRecord<>(
                operation.get("topic").asText(),
                operation.get("partition").asInt(),
                fields.get("timestamp").asLong(),
                readBytes(fields.get("key")),
                readBytes(fields.get("value")));
        fields.get("headers").forEach(header -> record.headers().add(header.get(0).asText(), readBytes(header.get(1))));
        return record;
    }

    /** Overwrites each of `segments` with `batches` in a legacy message format, which has no headers. */
    static void writeSegments(JsonNode request) throws Exception {
        for (JsonNode segment : request.get("segments")) {
            byte magic = (byte) segment.get("magic").asInt();
            Compression compression = Compression.of(segment.get("codec").asText()).build();
            long appendTime = segment.get("log_append_time").asLong(RecordBatch.NO_TIMESTAMP);
            var timestampType =
                    appendTime == RecordBatch.NO_TIMESTAMP ? TimestampType.CREATE_TIME : TimestampType.LOG_APPEND_TIME;
            try (var output = Files.newOutputStream(Path.of(segment.get("path").asText()))) {
                for (JsonNode batch : request.get("batches")) {
                    long baseOffset = batch.get(0).get("offset").asLong();
                    var builder = MemoryRecords.builder(
                            ByteBuffer.allocate(1 << 16), magic, compression, timestampType, baseOffset, appendTime);
                    for (JsonNode entry : batch) {
                        JsonNode fields = entry.get("record");
                        builder.appendWithOffset(
                                entry.get("offset").asLong(),
                                magic == 0 ? RecordBatch.NO_TIMESTAMP : fields.get("timestamp").asLong(),
                                readBytes(fields.get("key")),
                                readBytes(fields.get("value")));
                    }
                    ByteBuffer bytes = builder.build().buffer();
                    output.write(bytes.array(), bytes.arrayOffset() + bytes.position(), bytes.remaining());
                }
            }
        }
    }

    /** Starts to move the first `partition_count` partitions of `topic` to the single replica `node`. */
    static void reassignPartitions(JsonNode request) throws Exception {
        var target = Optional.of(new NewPartitionReassignment(List.of(request.get("node").asInt())));
        var reassignments = new HashMap<TopicPartition, Optional<NewPartitionReassignment>>();
        for (int partition = 0; partition < request.get("partition_count").asInt(); partition++) {
            reassignments.put(new TopicPartition(request.get("topic").asText(), partition), target);
        }
        try (var admin = Admin.create(Map.<String, Object>of("bootstrap.servers", request.get("servers").asText()))) {
            admin.alterPartitionReassignments(reassignments).all().get();
        }
    }

    static byte[] readBytes(JsonNode numbers) {
        if (numbers.isNull()) {
            return null;
        }
        byte[] bytes = new byte[numbers.size()];
        for (int index = 0; index < bytes.length; index++) {
            bytes[index] = (byte) numbers.get(index).asInt();
        }
        return bytes;
    }
}
