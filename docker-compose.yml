# See docs/fleet.md. POSTGRES_PASSWORD and TUNER_WRITE_TOKEN come from the environment or .env.
name: tuner

x-database: &database
  TUNER_DATABASE_URL: postgresql://tuner@postgres/tuner
  # Apart from the URL, so that it may hold any character.
  PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}

x-tuner: &tuner
  build: .
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    postgres: {condition: service_healthy}

x-worker: &worker
  <<: *tuner
  environment: *database
  # Holds the device locks, so that containers which share a device take turns.
  volumes: ["data:/data"]
  stop_grace_period: 30s
  healthcheck:
    test: [CMD, tuner, worker, --check]
    interval: 60s
    timeout: 30s
    start_period: 60s

services:
  postgres:
    image: postgres:17
    user: postgres
    restart: unless-stopped
    environment:
      POSTGRES_USER: tuner
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
    ports: ["${POSTGRES_LISTEN:-127.0.0.1:55432}:5432"]
    healthcheck:
      # Over TCP, which the temporary server of the first start does not answer.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, tuner]
      interval: 5s
      retries: 12

  api:
    <<: *tuner
    command: [tuner, serve, --no-worker, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *database
      TUNER_WRITE_TOKEN: ${TUNER_WRITE_TOKEN:?set TUNER_WRITE_TOKEN}
      TUNER_READ_TOKEN: ${TUNER_READ_TOKEN:-}
    ports: ["${TUNER_LISTEN:-127.0.0.1:8000}:8000"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8000/healthz')
      interval: 10s
      timeout: 10s
      start_period: 30s

  worker-cpu:
    <<: *worker
    command: [tuner, worker, --device, local-task]

  worker-rocm:
    <<: *worker
    profiles: [rocm]
    build:
      context: .
      args:
        BASE: ${ROCM_IMAGE:-rocm/dev-ubuntu-24.04:6.4}
    command: [tuner, worker, --device, "hip://0"]
    devices: [/dev/kfd, /dev/dri]
    # The host's group that owns /dev/kfd: getent group render
    group_add: [video, "${RENDER_GID:-110}"]

  worker-nvidia:
    <<: *worker
    profiles: [nvidia]
    command: [tuner, worker, --device, "cuda://0"]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu, compute, utility]}

volumes:
  postgres:
  data:
