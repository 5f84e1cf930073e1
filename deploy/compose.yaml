# The six services, the orchestrator and MinIO on one machine. See docs/deployment.md.
name: mcbm

x-environment: &environment
  MCBM_API_KEY: ${MCBM_API_KEY:?set it to a random string of 16 characters or more}
  MCBM_S3_ENDPOINT: http://minio:9000
  MCBM_S3_ACCESS_KEY: mcbm
  MCBM_S3_SECRET_KEY: &password ${MCBM_S3_SECRET_KEY:?set it to a random string of 8 characters or more}

x-hub: &hub
  HF_TOKEN:

x-llm: &llm
  MCBM_LLM_URL:
  MCBM_LLM_API_KEY:
  MCBM_LLM_CONCURRENCY:

x-service: &service
  environment: *environment
  depends_on: [minio]
  restart: unless-stopped
  init: true
  read_only: true
  volumes: [/tmp, "cache:/cache"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 35s
  healthcheck:
    test: [CMD, python3, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/readyz')"]
    start_period: 2m

x-build: &build
  context: ..
  dockerfile: deploy/Dockerfile

services:
  minio:
    image: docker.io/pgsty/silo:RELEASE.2026-10-26T00-00-00Z
    command: [server, /data]
    environment:
      MINIO_ROOT_USER: mcbm
      MINIO_ROOT_PASSWORD: *password
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    restart: unless-stopped
    volumes: ["store:/data"]

  activation-extractor:
    <<: *service
    build: {<<: *build, target: activation-extractor}
    environment: {<<: [*environment, *hub]}

  sae-trainer:
    <<: *service
    build: {<<: *build, target: sae-trainer}

  concept-namer:
    <<: *service
    build: {<<: *build, target: concept-namer}
    environment: {<<: [*environment, *hub, *llm]}

  annotator:
    <<: *service
    build: {<<: *build, target: annotator}
    environment: {<<: [*environment, *llm]}

  cbm-trainer:
    <<: *service
    build: {<<: *build, target: cbm-trainer}

  inference:
    <<: *service
    build: {<<: *build, target: inference}
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:50051:50051"]

  orchestrator:
    <<: *service
    build: {<<: *build, target: orchestrator}
    ports: ["127.0.0.1:8080:8000"]
    environment:
      <<: [*environment, *hub]
      MCBM_LLM_URL:
      MCBM_ACTIVATION_EXTRACTOR_ADDRESS: dns:///activation-extractor:50051
      MCBM_SAE_TRAINER_ADDRESS: dns:///sae-trainer:50051
      MCBM_CONCEPT_NAMER_ADDRESS: dns:///concept-namer:50051
      MCBM_ANNOTATOR_ADDRESS: dns:///annotator:50051
      MCBM_CBM_TRAINER_ADDRESS: dns:///cbm-trainer:50051

volumes:
  store:
  cache:
