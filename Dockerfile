FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=v0.0.0-devel
RUN make dist PLATFORMS="linux/$(go env GOARCH)" VERSION="$VERSION" && mv dist/tidemark-linux-* /tidemark
# Verifying a large Kafka topic needs a temporary file.
RUN mkdir -p /rootfs/tmp && chmod 1777 /rootfs/tmp

FROM scratch
COPY --from=build /rootfs/ /
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /tidemark /usr/local/bin/tidemark
ENV PATH=/usr/local/bin
USER 65532:65532
WORKDIR /etc/tidemark
EXPOSE 9464
ENTRYPOINT ["tidemark"]
CMD ["run", "--stay"]
