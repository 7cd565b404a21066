# Any image with Go, a shell and CA roots will do as the builder.
ARG BUILDER=golang:1.26

FROM ${BUILDER} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=dev
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X main.version=${VERSION}" -o /out/drover ./cmd/drover \
 && deploy/package/notices.sh >/out/LICENSES \
 && mkdir -p /out/lib && mkdir -m 0700 /out/lib/drover

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /out/drover /usr/bin/drover
COPY --from=build /out/LICENSES /usr/share/doc/drover/copyright
# A new volume takes the owner and mode of the folder that it covers.
COPY --from=build --chown=65532:65532 /out/lib /var/lib
# DROVER_ADMIN counts only for "run --host", and lets its metrics be scraped from outside.
ENV PATH=/usr/bin STATE_DIRECTORY=/var/lib/drover DROVER_ADMIN=:9180
USER 65532:65532
VOLUME /var/lib/drover
EXPOSE 80 443 9180
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s CMD ["/usr/bin/drover", "status", "--ready"]
ENTRYPOINT ["/usr/bin/drover"]
CMD ["run"]
