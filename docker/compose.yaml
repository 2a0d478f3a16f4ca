# An MLflow server on PostgreSQL, and a trainer that reports to it. See README.md in this folder.
name: mine

x-image: &image
  build:
    context: ..
    dockerfile: docker/Dockerfile
    args: [BASE_IMAGE, TORCH_INDEX]

services:
  postgres:
    image: docker.io/library/postgres:16
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_DB: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password and put it in docker/.env}
    volumes:
      - database:/var/lib/postgresql/data
    networks: [database]
    healthcheck:
      # Over TCP, which stays closed while the image sets the database up.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 2s
      retries: 30
    restart: unless-stopped

  mlflow:
    <<: *image
    entrypoint: [tini, --, mlflow, server]
    command:
      - --backend-store-uri=postgresql+psycopg2://mlflow@postgres/mlflow
      - --artifacts-destination=/artifacts
      - --host=0.0.0.0  # inside the container; `ports` decides who can reach it
      - --allowed-hosts=mlflow:5000,localhost:*,127.0.0.1:*
      - --workers=2
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports:
      - 127.0.0.1:${MLFLOW_PORT:-5000}:5000  # loopback only, because the server has no login
    volumes:
      - artifacts:/artifacts
    networks: [default, database]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:5000/health')"]
      interval: 3s
      retries: 40
    restart: unless-stopped

  train:
    <<: *image
    profiles: [train]
    user: ${TRAIN_USER:-1000:1000}
    environment:
      MLFLOW_TRACKING_URI: http://mlflow:5000
    volumes:
      - ${TRAIN_DIR:-..}:/work
    shm_size: 1gb  # for devices > 1
    stop_grace_period: 30s  # to save a checkpoint
    depends_on:
      mlflow: {condition: service_healthy}

networks:
  database:
    internal: true

volumes:
  database:
  artifacts:
