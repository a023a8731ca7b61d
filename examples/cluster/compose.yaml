# Two engines on one PostgreSQL, each with the network API. The first also has two Ray workers. In this directory:
#   export RAY_AUTH_TOKEN=$(openssl rand -hex 32) POSTGRES_PASSWORD=$(openssl rand -hex 16) ANTHROPIC_API_KEY=...
#   docker compose up --build --detach
#   export SEGUE_TOKEN=$(docker compose exec head segue token create me --scope run) SEGUE_URL=http://127.0.0.1:8765
# The database here is one server. To survive its loss, give it a synchronous standby and list both in the URL.
name: segue

x-node: &node
  image: segue:0.1.0
  restart: unless-stopped
  shm_size: 512m
  # A restart empties this, so Ray's files from earlier runs do not pile up.
  tmpfs: ["/tmp:mode=1777,exec"]

x-token: &token
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?Set it to a long random string}

x-engine: &engine
  <<: *node
  command: [segue-node, head]
  depends_on: [database]
  environment:
    <<: *token
    SEGUE_DATABASE_URL: postgresql://segue:${POSTGRES_PASSWORD:?Set it}@database/segue
    SEGUE_SERVES: coder
    # Only engines need keys. Workers get them with each session, in memory.
    ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:?Set it}

services:
  database:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: segue
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["log:/var/lib/postgresql"]

  head:
    <<: *engine
    build:
      context: ../..
      dockerfile: examples/cluster/Dockerfile
    ports: ["127.0.0.1:8765:8765"]
    volumes: ["first:/state", "workspace:/workspace"]

  second:
    <<: *engine
    pull_policy: never
    ports: ["127.0.0.1:8766:8765"]
    volumes: ["second:/state", "workspace:/workspace"]

  worker:
    <<: *node
    pull_policy: never
    command: [segue-node, worker, "head:6379"]
    depends_on: [head]
    deploy:
      replicas: 2
    environment: *token
    # Without this volume, sessions that use files stay on the head.
    volumes: ["workspace:/workspace"]

volumes:
  log:
  first:
  second:
  workspace:
