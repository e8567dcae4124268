# The proxy as an image. CI does not build it.
#   docker build -t queuecast .
#   docker run --network host queuecast --backend http://127.0.0.1:8000
FROM python:3.13-slim AS build
COPY pyproject.toml README.md LICENSE /source/
COPY queuecast /source/queuecast
RUN python -m venv /opt/queuecast && /opt/queuecast/bin/pip install --no-cache-dir /source

FROM python:3.13-slim
COPY --from=build /opt/queuecast /opt/queuecast
ENV PATH=/opt/queuecast/bin:$PATH XDG_CACHE_HOME=/tmp/cache
USER 65534:65534
EXPOSE 8080
ENTRYPOINT ["queuecast", "proxy"]
