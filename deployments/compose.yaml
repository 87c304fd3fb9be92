# PROJECT is the absolute path of a folder with clickrank.toml and the logs.
name: clickrank

x-clickrank: &clickrank
  build: { context: .., dockerfile: deployments/Dockerfile }
  restart: unless-stopped

services:
  postgres:
    image: postgres:16
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password of letters and digits}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: ["CMD", "pg_isready", "-h", "127.0.0.1", "-U", "prefect"]
      interval: 5s
      retries: 20

  server:
    <<: *clickrank
    command: prefect server start --host 0.0.0.0
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD}@postgres/prefect
      PREFECT_SERVER_UI_API_URL: http://127.0.0.1:4200/api
    ports: ["127.0.0.1:4200:4200"]
    depends_on: { postgres: { condition: service_healthy } }
    healthcheck:
      test: ["CMD", "python", "-c", "import httpx; httpx.get('http://127.0.0.1:4200/api/health').raise_for_status()"]
      interval: 5s
      retries: 40

  worker:
    <<: *clickrank
    command:
      - sh
      - -c
      - >-
        prefect --no-prompt work-pool create clickrank --type process --overwrite
        && clickrank deploy --config /project/clickrank.toml
        && exec prefect worker start --pool clickrank
    # For other variables that the config names or a driver reads. It cannot set those below.
    env_file: [{ path: "${PROJECT}/worker.env", required: false }]
    environment:
      PREFECT_API_URL: http://server:4200/api
      # Each of the rest is passed on from your shell, if it is set there.
      # For logs in a database:
      DB_PASSWORD:
      DATABASE_URL:
      PGPASSWORD:
      # For [mlflow]:
      MLFLOW_TRACKING_URI:
      MLFLOW_TRACKING_USERNAME:
      MLFLOW_TRACKING_PASSWORD:
      MLFLOW_TRACKING_TOKEN:
      MLFLOW_HTTP_REQUEST_TIMEOUT:
      MLFLOW_HTTP_REQUEST_MAX_RETRIES:
      MLFLOW_S3_ENDPOINT_URL:
      # For logs on S3:
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      AWS_SESSION_TOKEN:
      AWS_REGION:
      AWS_DEFAULT_REGION:
      AWS_ENDPOINT_URL:
    volumes:
      - ${PROJECT:?name the folder with clickrank.toml}:/project
      - models:/models
      - traffic:/traffic:ro
    depends_on: { server: { condition: service_healthy } }

  # `--profile api` adds these two. The config trains on their log with interactions = "/traffic".
  api:
    <<: *clickrank
    profiles: [api]
    command: >-
      clickrank api --model ${MODEL:-shop} --host 0.0.0.0 --workers 2 --log /traffic
      ${KAFKA:+--events ${KAFKA}} ${SITE:+--allow-origin ${SITE}}
    # For other variables, such as Kafka's credentials.
    env_file: [{ path: "${PROJECT}/api.env", required: false }]
    environment:
      CLICKRANK_TOKEN: # without it, the service refuses to start
      CLICKRANK_ADMIN_TOKEN: # for the console; without it, the token above opens that too
      CLICKRANK_STORE: redis://valkey:6379/0
      # The port is open to this machine only, so whoever reaches it is your proxy.
      FORWARDED_ALLOW_IPS: ${FORWARDED_ALLOW_IPS:-*}
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["models:/models", "traffic:/traffic"]
    stop_grace_period: 30s
    depends_on: { valkey: { condition: service_healthy } }
    healthcheck:
      test: ["CMD", "python", "-c", "import httpx; httpx.get('http://127.0.0.1:8000/health').raise_for_status()"]
      interval: 10s
      retries: 12

  valkey:
    image: valkey/valkey:8
    profiles: [api]
    restart: unless-stopped
    command: valkey-server --appendonly yes --maxmemory-policy noeviction
    volumes: ["valkey:/data"]
    healthcheck:
      test: ["CMD", "valkey-cli", "ping"]
      interval: 5s
      retries: 20

volumes:
  postgres:
  models:
  traffic:
  valkey:
