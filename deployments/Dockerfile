# Build from the repository's root: docker build -f deployments/Dockerfile -t clickrank .
ARG BASE=python:3.11-slim
FROM $BASE
# More packages, such as gcsfs or adlfs to train on a bucket of Google's or Azure's.
ARG PACKAGES=
COPY . /src
RUN pip install --no-cache-dir -c /src/constraints.txt \
        "/src[api,embeddings,kafka,mlflow,postgres,redis,s3]" $PACKAGES \
    && install /src/deployments/entrypoint.sh /usr/local/bin/entrypoint \
    && rm -r /src \
    && useradd --uid 1000 --no-create-home --home-dir /tmp clickrank \
    && install -d -o clickrank /models /traffic
# Numba's cache is for one kind of CPU, so the kernels use only what every CPU has.
ENV NUMBA_CPU_NAME=generic
RUN NUMBA_CACHE_DIR=/opt/kernels python -m deployments.kernels && chmod -R a+rX /opt/kernels
# Nothing is written outside /tmp and the workdir, so the root file system may be read-only.
ENV HOME=/tmp NUMBA_CACHE_DIR=/tmp/kernels PREFECT_UI_STATIC_DIRECTORY=/tmp/prefect-ui
ENV CLICKRANK_WORKDIR=/models DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false
USER 1000
WORKDIR /tmp
ENTRYPOINT ["entrypoint"]
CMD ["clickrank", "--help"]
