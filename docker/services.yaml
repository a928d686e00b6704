# Each service gets a tag of its own, since parallel builds of one tag collide. They share layers.
x-app: &app
  pull_policy: build
  build:
    context: .
    dockerfile: docker/Dockerfile
    args:
      TORCH: ${TORCH:-cpu}
  init: true

# The PostgreSQL client reads PGPASSWORD itself, so no URL holds the password.
x-password: &password ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD, for instance in docker/.env}

services:
  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: elvis
      POSTGRES_PASSWORD: *password
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./docker/databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, elvis]
      interval: 3s
      retries: 30

  mlflow:
    <<: *app
    command: [mlflow, --host, 0.0.0.0, --port, "5000", --allowed-hosts, "mlflow:5000,localhost:*,127.0.0.1:*"]
    environment:
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg://elvis@postgres/mlflow
      PGPASSWORD: *password
    ports: ["127.0.0.1:5000:5000"]
    volumes: ["mlflow:/project"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:5000/health')"]
      interval: 3s
      retries: 40

  worker:
    <<: *app
    # With a DATA_DIR, an empty folder is an error. Without one, it means the synthetic cities.
    command: worker ${DATA_DIR:+--data-dir data} ${STUDY_FLAGS:-}
    environment:
      MLFLOW_TRACKING_URI: http://mlflow:5000
      PUELVIS_STORAGE: postgresql://elvis@postgres/optuna
      PGPASSWORD: *password
    volumes:
      - work:/project
      - {type: bind, source: "${DATA_DIR:-data}", target: /project/data, read_only: true}
    depends_on:
      mlflow: {condition: service_healthy}

  serve:
    <<: *app
    profiles: [serve]
    # /review's choices, and the log of SERVE_FLAGS="--log clicks", lie in the volume `served`.
    command: serve /model --photos /photos --host 0.0.0.0 --allow-host localhost
      --choices choices.parquet ${SERVE_FLAGS:-}
    environment:
      PUELVIS_TOKEN: ${PUELVIS_TOKEN:-}
    ports: ["127.0.0.1:8000:8000"]
    volumes:
      - served:/project
      - {type: bind, source: "${MODEL_DIR:-model}", target: /model, read_only: true}
      - {type: bind, source: "${PHOTOS_DIR:-data}", target: /photos, read_only: true}

volumes:
  postgres:
  mlflow:
  work:
  served:
