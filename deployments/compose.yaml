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
    environment:
      PREFECT_API_URL: http://server:4200/api
      # For logs on S3. Each is passed on only if it is set.
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      AWS_SESSION_TOKEN:
      AWS_REGION:
      AWS_DEFAULT_REGION:
      AWS_ENDPOINT_URL:
    volumes:
      - ${PROJECT:?name the folder with clickrank.toml}:/project
      - models:/models
    depends_on: { server: { condition: service_healthy } }

volumes:
  postgres:
  models:
