# This file runs tidemark with its own MongoDB and Postgres, so that you can try it out:
#   POSTGRES_PASSWORD=choose-one docker compose -f deploy/compose.yaml up --build
# MongoDB has no password here, so neither server publishes a port on the host.
name: tidemark

services:
  tidemark:
    build: ..
    image: tidemark
    command: [run, --stay]
    restart: on-failure
    stop_grace_period: 30s
    cap_drop: [ALL]
    ports: ["127.0.0.1:9464:9464"]
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for Postgres}
    configs:
      - {source: tidemark, target: /etc/tidemark/tidemark.yaml}
    depends_on:
      mongodb: {condition: service_healthy}
      postgres: {condition: service_healthy}

  mongodb:
    image: mongo:8.0
    command: [--replSet, rs0, --bind_ip_all]
    volumes: ["mongodb:/data/db"]
    healthcheck: # The first check also initiates the replica set.
      test:
        - CMD
        - mongosh
        - --quiet
        - --eval
        - 'try { rs.status() } catch { rs.initiate({_id: "rs0", members: [{_id: 0, host: "mongodb:27017"}]}) } quit(db.hello().isWritablePrimary ? 0 : 1)'
      interval: 5s
      retries: 24

  postgres:
    image: postgres:18
    environment:
      POSTGRES_DB: shop
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for Postgres}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 5s
      retries: 24

configs:
  tidemark:
    content: |
      name: shop
      source:
        mongodb:
          url: mongodb://mongodb/?replicaSet=rs0
          database: shop
      http: 0.0.0.0:9464
      sinks:
        readmodel:
          postgres:
            url: postgres://postgres@postgres/shop
            tables:
              orders: {}

volumes:
  mongodb:
  postgres:
