# The whole stack, on this machine only. docs/deployment.md explains it.
#
#   docker compose -f deploy/docker-compose.yml up --build     then open http://127.0.0.1:8080 and :3000

x-common: &common
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

x-gridmedian: &gridmedian
  <<: *common
  build: ..
  init: true
  read_only: true
  tmpfs: ["/tmp:mode=1777,size=64m"]
  environment:
    GRIDMEDIAN_CONFIG: /etc/gridmedian/gridmedian.toml

services:
  kafka:
    <<: *common
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:${KAFKA_PORT:-9092}:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    # Any KAFKA_* variable makes the image drop its default settings, so these are all of them.
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:${KAFKA_PORT:-9092}
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # By size, so that the feeder cannot fill the disk and a stack that was off for a week has lost nothing.
      KAFKA_LOG_RETENTION_MS: -1
      KAFKA_LOG_RETENTION_BYTES: 268435456
      KAFKA_LOG_SEGMENT_BYTES: 67108864
    healthcheck:
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/19092"]
      interval: 5s
      start_period: 120s

  registry:
    <<: *common
    image: ghcr.io/aiven-open/karapace:6.2.4
    entrypoint: [python3, -m, karapace]
    ports: ["127.0.0.1:${REGISTRY_PORT:-8081}:8081"]
    environment:
      KARAPACE_KARAPACE_REGISTRY: "true"
      KARAPACE_BOOTSTRAP_URI: kafka:19092
      KARAPACE_HOST: 0.0.0.0
      KARAPACE_PORT: 8081
      KARAPACE_ADVERTISED_HOSTNAME: registry
      KARAPACE_LOG_LEVEL: WARNING
    depends_on:
      kafka: {condition: service_healthy}
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8081/_health')"]
      interval: 5s
      start_period: 120s

  gridmedian:
    <<: *gridmedian
    command: [run]
    # SETTINGS is a folder with gridmedian.toml and the files that it names.
    volumes: ["${SETTINGS:-./demo}:/etc/gridmedian:ro"]
    deploy:
      replicas: 2  # an owner and a standby
    depends_on:
      kafka: {condition: service_healthy}
      registry: {condition: service_healthy}

  serve:
    <<: *gridmedian
    # The container's network is the boundary, and its port is published on loopback only.
    command: [serve, --host=0.0.0.0]
    ports: ["127.0.0.1:${SERVE_PORT:-8080}:8080"]
    volumes: ["${SETTINGS:-./demo}:/etc/gridmedian:ro"]
    depends_on:
      gridmedian: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -I, /opt/gridmedian/probe.py, "8080"]
      interval: 10s
      start_period: 60s

  feeder:
    <<: *gridmedian
    command: [produce, /opt/gridmedian/atlantic_storms.csv.gz, --repeat=0, --rate=200]
    # Never SETTINGS: storms must not reach a real cluster.
    volumes: ["./demo:/etc/gridmedian:ro"]
    depends_on:
      gridmedian: {condition: service_healthy}
    healthcheck:
      disable: true

  prometheus:
    <<: *common
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.size=1GB
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 5s
      start_period: 60s

  grafana:
    <<: *common
    image: grafana/grafana:12.4.11
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    # Visitors can look and change nothing. There is no admin account, and so no default password.
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/clusters.json
      GF_LOG_LEVEL: warn
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 5s
      start_period: 120s

volumes:
  kafka:
  prometheus:
