# Built from deployments/Dockerfile, and pushed to your own registry.
image: ""
imagePullSecrets: []

# Two places in a bucket, such as s3://shop/models and s3://shop/traffic.
registry: ""
log: ""

# By each model's name, the text of its config: --set-file configs.shop=shop.toml
configs: {}

# CLICKRANK_TOKEN, CLICKRANK_ADMIN_TOKEN, CLICKRANK_STORE, and any credentials for the bucket.
# Name a Secret that has them, or give them under `secrets` to have one made.
existingSecret: ""
secrets: {}

# Other variables for every pod, such as AWS_REGION or PREFECT_API_URL.
env: {}

# For a cloud identity that opens the bucket.
serviceAccount:
  annotations: {}

service:
  # The models to serve, the one that owns the store first. By default, the only config's.
  models: []
  replicas: 3
  workers: 1
  logDays: 90
  # More flags of `clickrank api`, such as ["--explore", "0.1"].
  flags: []
  # The addresses of your ingress, so that its X-Forwarded-* headers are believed.
  forwardedAllowIps: ""
  resources:
    requests: {cpu: "1", memory: 2Gi}
    limits: {memory: 4Gi}
  # For the spool, the snapshots and copies of the models.
  disk: 20Gi

training:
  # Turn both off if Prefect's workers run them.
  enabled: true
  schedule: "0 2 * * *"
  hours: 12
  resources:
    requests: {cpu: "2", memory: 4Gi}
    limits: {cpu: "4", memory: 8Gi}
  disk: 50Gi
  # A claim that keeps the cache between nights, so that only new files are read.
  volumeClaim: ""

monitor:
  enabled: true
  schedule: "10 * * * *"
  hours: 2
  resources:
    requests: {cpu: 500m, memory: 2Gi}
    limits: {memory: 4Gi}
  disk: 20Gi

timeZone: Etc/UTC
