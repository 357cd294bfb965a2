FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml setup.cfg README.md ./
COPY planner planner
COPY defrag defrag
RUN python -m venv /opt/defrag && /opt/defrag/bin/pip install --no-cache-dir .

FROM python:3.13-slim
COPY --from=build /opt/defrag /opt/defrag
ENV PATH=/opt/defrag/bin:$PATH PYTHONUNBUFFERED=1
# Numeric, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["defrag"]
CMD ["run", "--dry-run"]
