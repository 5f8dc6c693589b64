# Build from the repository's root: docker build -f examples/offline-crew/Dockerfile .
FROM python:3.12-slim
COPY python /src
RUN pip install --no-cache-dir --constraint /src/requirements.txt /src
COPY examples/offline-crew /crew
WORKDIR /crew
# CrewAI keeps task outputs in a local file, wherever its memory is.
ENV HOME=/tmp CREWAI_STORAGE_DIR=/tmp/crewai
USER 65532:65532
ENTRYPOINT ["python", "/crew/crew.py"]
