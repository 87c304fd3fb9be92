# Build from the repository's root: docker build -f deployments/Dockerfile .
FROM python:3.11-slim
COPY . /src
RUN pip install --no-cache-dir -c /src/constraints.txt "/src[api,s3]" \
    && rm -r /src \
    && useradd --create-home clickrank \
    && install -d -o clickrank /models
USER clickrank
WORKDIR /home/clickrank
ENV CLICKRANK_WORKDIR=/models DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false
CMD ["clickrank", "--help"]
