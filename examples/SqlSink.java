import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.SQLException;
import java.util.Collection;
import java.util.Date;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.Field;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.data.Timestamp;
import org.apache.kafka.connect.errors.ConnectException;
import org.apache.kafka.connect.sink.SinkConnector;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.sink.SinkTask;

/** A small Kafka Connect sink for SQLite. Like the JDBC sinks, it makes its table from a flat schema and upserts. */
public class SqlSink extends SinkConnector {
    private Map<String, String> settings;

    public String version() { return "1"; }
    public ConfigDef config() { return new ConfigDef(); }
    public Class<? extends Task> taskClass() { return Writer.class; }
    public List<Map<String, String>> taskConfigs(int most) { return List.of(settings); }
    public void start(Map<String, String> settings) { this.settings = settings; }
    public void stop() {}

    public static class Writer extends SinkTask {
        private Map<String, String> settings;

        public String version() { return "1"; }
        public void start(Map<String, String> settings) { this.settings = settings; }
        public void stop() {}

        public void put(Collection<SinkRecord> records) {
            try (Connection database = DriverManager.getConnection(settings.get("connection.url"))) {
                database.setAutoCommit(false);
                for (SinkRecord record : records) write(database, (Struct) record.value());
                database.commit();
            } catch (SQLException error) {
                throw new ConnectException(error);
            }
        }

        private void write(Connection database, Struct row) throws SQLException {
            List<Field> fields = row.schema().fields();
            String table = quoted(settings.get("table.name.format"));
            String columns = fields.stream().map(Writer::column).collect(Collectors.joining(", "));
            String key = settings.get("pk.fields");
            String create = "CREATE TABLE IF NOT EXISTS %s (%s, PRIMARY KEY (%s))".formatted(table, columns, key);
            String insert = "INSERT OR REPLACE INTO %s VALUES (?%s)".formatted(table, ", ?".repeat(fields.size() - 1));
            try (PreparedStatement statement = database.prepareStatement(create)) {
                statement.execute();
            }
            try (PreparedStatement statement = database.prepareStatement(insert)) {
                for (Field field : fields) {
                    Object value = row.get(field);
                    statement.setObject(field.index() + 1, value instanceof Date time ? time.toInstant().toString() : value);
                }
                statement.execute();
            }
        }

        private static String column(Field field) {
            String type = switch (field.schema().type()) {
                case STRING -> "TEXT";
                case FLOAT64 -> "REAL";
                case BOOLEAN -> "INTEGER";
                case INT64 -> Timestamp.LOGICAL_NAME.equals(field.schema().name()) ? "TEXT" : "INTEGER";
                default -> throw new ConnectException("a table has no column for " + field);
            };
            return quoted(field.name()) + " " + type + (field.schema().isOptional() ? "" : " NOT NULL");
        }

        private static String quoted(String name) { return '"' + name.replace("\"", "\"\"") + '"'; }
    }
}
