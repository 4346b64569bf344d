# From the repository's root: docker build -f deploy/Dockerfile -t wasmweir .
FROM rust:1.95-bookworm AS build
# The commit, for wasmweir_build_info.
ARG WASMWEIR_REVISION=unknown
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --release --locked && strip -o /wasmweir target/release/wasmweir

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates libssl3 \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 10001 -g 10001 /var/cache/wasmweir /var/lib/wasmweir
COPY --from=build /wasmweir /usr/local/bin/wasmweir
ENV WASMWEIR_CACHE=/var/cache/wasmweir
# Numeric, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
WORKDIR /var/lib/wasmweir
ENTRYPOINT ["wasmweir"]
CMD ["run", "/etc/wasmweir/pipeline.toml"]
