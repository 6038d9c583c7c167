# From the top of the checkout: docker build -f deploy/Dockerfile -t nodeinfo .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
COPY --from=build /src/target/release/nodeinfo /usr/local/bin/nodeinfo
USER 65532:65532
ENTRYPOINT ["nodeinfo"]
CMD ["serve"]
