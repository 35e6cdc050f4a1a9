# Install this as /etc/tidemark/tidemark.yaml for tidemark.service. Outside the service, CREDENTIALS_DIRECTORY is not set,
# so the URLs are read from /etc/tidemark. That lets root run commands such as "tidemark status" with the same file.
name: shop
source:
  mongodb:
    url: {file: "${CREDENTIALS_DIRECTORY:-/etc/tidemark}/mongodb_url"}
    database: shop
http: 127.0.0.1:9464
sinks:
  readmodel:
    postgres:
      url: {file: "${CREDENTIALS_DIRECTORY:-/etc/tidemark}/postgres_url"}
      tables:
        orders: {}
