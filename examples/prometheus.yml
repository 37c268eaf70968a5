# Prometheus for the tutorials: one service on this machine, and alerts on what it finds.
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [alerts.yml]
scrape_configs:
  - job_name: gridmedian
    static_configs: [{targets: ["127.0.0.1:9464"]}]
