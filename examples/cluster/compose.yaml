# A head and two workers. In this directory:
#   export RAY_AUTH_TOKEN=$(openssl rand -hex 32) ANTHROPIC_API_KEY=...
#   docker compose up --build --detach
#   docker compose exec head segue status
name: segue

x-node: &node
  image: segue:0.1.0
  restart: unless-stopped
  shm_size: 512m
  # A restart empties this, so Ray's files from earlier runs do not pile up.
  tmpfs: ["/tmp:mode=1777,exec"]

x-token: &token
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?Set it to a long random string}

services:
  head:
    <<: *node
    build:
      context: ../..
      dockerfile: examples/cluster/Dockerfile
    command: [segue-node, head]
    environment:
      <<: *token
      # Only the head needs keys. Workers get them with each session, in memory.
      ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:-}
    volumes: ["log:/state", "workspace:/workspace"]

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
  workspace:
