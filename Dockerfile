FROM rust:1.95-slim-bookworm AS rust

FROM python:3.11-bookworm AS build
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
ARG CARGO_HOME=/usr/local/cargo
ENV RUSTUP_HOME=/usr/local/rustup PATH=/usr/local/cargo/bin:$PATH
WORKDIR /src
COPY pyproject.toml Cargo.toml Cargo.lock README.md ./
COPY rust rust
COPY python python
RUN python -m venv /opt/kwokfast && /opt/kwokfast/bin/pip install --no-cache-dir .

FROM python:3.11-slim-bookworm
COPY --from=build /opt/kwokfast /opt/kwokfast
# kwok's own Deployment mounts its configuration under /root.
RUN chmod 755 /root
USER 65532:65532
ENTRYPOINT ["/opt/kwokfast/bin/python", "-m", "kwokfast"]
