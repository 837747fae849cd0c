# `make .env` generates the secrets, and `docker compose up -d --wait` starts it all. See docs/operate/services.md.
name: skillops

x-skillops: &skillops
  build: .
  init: true
  restart: unless-stopped
  env_file: [{path: .env, required: false}]
  environment:
    SKILLOPS_DATABASE_URL: postgres://skillops:${POSTGRES_PASSWORD:?run make .env}@postgres/skillops
    SKILLOPS_REDIS_URL: redis://:${REDIS_PASSWORD:?run make .env}@redis/0
    SKILLOPS_CLICKHOUSE_URL: clickhouse://skillops:${CLICKHOUSE_PASSWORD:?run make .env}@clickhouse/skillops
    SKILLOPS_SECRET_KEY: ${SKILLOPS_SECRET_KEY:?run make .env}
    SKILLOPS_PUBLIC_URL: ${SKILLOPS_PUBLIC_URL:-http://127.0.0.1:8000}
    SKILLOPS_LOG_FORMAT: ${SKILLOPS_LOG_FORMAT:-json}
    # Redis holds the queue in memory.
    SKILLOPS_QUEUE_MAX_BYTES: ${SKILLOPS_QUEUE_MAX_BYTES:-1073741824}
  depends_on:
    prepare: {condition: service_completed_successfully}
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: &logging
    driver: local

x-checks: &checks
  interval: 10s
  timeout: 5s
  retries: 3
  start_period: 60s

x-ticking: &ticking
  <<: *checks
  test: [CMD-SHELL, "find /data/alive -mmin -1 | grep -q alive"]

services:
  prepare:
    <<: *skillops
    command: [skillops, prepare]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}
      clickhouse: {condition: service_healthy}

  web:
    <<: *skillops
    command: [skillops, web, --bind, "0.0.0.0:8000"]
    ports: ["${PUBLISH:-127.0.0.1:8000}:8000"]
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8000/healthz', trust_env=False).raise_for_status()"]

  worker:
    <<: *skillops
    command: [skillops, worker]
    scale: ${WORKERS:-2}
    healthcheck: *ticking

  beat:
    <<: *skillops
    command: [skillops, beat]
    healthcheck: *ticking

  clickhouse:
    image: clickhouse/clickhouse-server:26.11.1
    restart: unless-stopped
    environment:
      CLICKHOUSE_USER: skillops
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?run make .env}
    configs: [{source: clickhouse, target: /etc/clickhouse-server/config.d/skillops.xml}]
    volumes: ["clickhouse:/var/lib/clickhouse"]
    ulimits: {nofile: 262144}
    logging: *logging
    healthcheck:
      <<: *checks
      test: [CMD-SHELL, 'clickhouse-client --host clickhouse --user skillops --password "$$CLICKHOUSE_PASSWORD" -q "SELECT 1"']

  postgres:
    image: postgres:18.6
    restart: unless-stopped
    environment:
      POSTGRES_USER: skillops
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make .env}
    command: [postgres, -c, max_connections=200]
    volumes: ["postgres:/var/lib/postgresql"]
    logging: *logging
    healthcheck:
      <<: *checks
      # Over TCP, since the server that sets a new database up listens only on its socket.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, skillops]

  redis:
    image: redis:8.8.0
    restart: unless-stopped
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run make .env}
    command:
      - redis-server
      - --requirepass
      - ${REDIS_PASSWORD:?run make .env}
      - --appendonly
      - "yes"
      - --appendfsync
      - always
      - --maxmemory-policy
      - noeviction
      - --save
      - ""
    volumes: ["redis:/data"]
    logging: *logging
    healthcheck:
      <<: *checks
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]

configs:
  clickhouse:
    # These logs would keep the text of searches and erasures, and fill the disk of an idle server.
    content: |
      <clickhouse>
        <logger><level>warning</level></logger>
        <query_log remove="1"/>
        <query_views_log remove="1"/>
        <text_log remove="1"/>
        <trace_log remove="1"/>
        <processors_profile_log remove="1"/>
        <metric_log remove="1"/>
        <asynchronous_metric_log remove="1"/>
      </clickhouse>

volumes:
  clickhouse:
  postgres:
  redis:
