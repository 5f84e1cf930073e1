# A Secret that you create in the release's namespace, with the keys api-key, s3-access-key and s3-secret-key,
# and optionally llm-api-key and hf-token.
secretName: mcbm

image:
  registry: "" # required: where `make images` pushed them, as REGISTRY/SERVICE:TAG-cpu or -cuda
  tag: "" # the chart's appVersion if empty
  pullPolicy: IfNotPresent
  pullSecrets: [] # names of Secrets

# Applies to the services that have `gpu: true`. The CPU profile is `enabled: false`.
gpu:
  enabled: true
  resource: nvidia.com/gpu
  runtimeClassName: ""
  nodeSelector: {}
  tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]

# Applies to every other pod.
nodeSelector: {}
tolerations: []

# `concurrency` is the tasks that one replica takes at once. Only KEDA goes down to 0 replicas; an HPA keeps 1.
stages:
  activation-extractor: {gpu: true, minReplicas: 0, maxReplicas: 4, concurrency: 1, cpu: 2, memory: 6Gi}
  sae-trainer: {gpu: true, minReplicas: 0, maxReplicas: 1, concurrency: 1, cpu: 1, memory: 4Gi}
  concept-namer: {gpu: true, minReplicas: 0, maxReplicas: 1, concurrency: 1, cpu: 1, memory: 4Gi}
  annotator: {gpu: false, minReplicas: 1, maxReplicas: 16, concurrency: 1, cpu: 500m, memory: 2Gi}
  cbm-trainer: {gpu: true, minReplicas: 0, maxReplicas: 1, concurrency: 1, cpu: 1, memory: 4Gi}

# How long a stopping stage may finish its calls. A call that outlasts this is retried on another replica.
drainSeconds: 600

autoscaling:
  engine: auto # keda, hpa, or auto for KEDA where it is installed
  idleSeconds: 300 # how long demand stays low before replicas go

# `runtime` is mcbm or torchserve.
inference: {runtime: mcbm, gpu: false, minReplicas: 2, maxReplicas: 8, targetCpuPercent: 70, cpu: 1, memory: 2Gi}

orchestrator: {replicas: 1, maxRuns: 16, cpu: 250m, memory: 2Gi}

# The Job of each run.
run: {cpu: 500m, memory: 4Gi, backoffLimit: 6, ttlSecondsAfterFinished: 86400}

s3:
  endpoint: "" # an http(s):// URL; if empty, the chart runs MinIO
  bucket: mcbm
  region: ""
  dataBuckets: [] # the buckets that a run's s3:// data may be in

minio:
  image: docker.io/pgsty/silo:RELEASE.2026-10-26T00-00-00Z
  storageClass: ""
  size: 50Gi
  cpu: 250m
  memory: 2Gi

# Hub downloads. By default each pod has its own cache, which goes when the pod does.
modelCache:
  shared: false # one ReadWriteMany volume for all pods
  existingClaim: "" # or such a volume of your own
  storageClass: ""
  size: 20Gi

hub:
  endpoint: "" # a mirror of the Hugging Face hub
  # The models that runs may name. An empty list allows only the default; timm's and torchvision's need no entry.
  imageTextModels: []
  partModels: []
  textModels: []
  classifiers: []

llm:
  url: "" # the only OpenAI-compatible server that runs may use
  concurrency: 64 # the most calls in flight from one replica

ingress:
  enabled: false
  host: ""
  className: ""
  tlsSecretName: ""
  annotations: {}

networkPolicy:
  enabled: true
  clients: [] # NetworkPolicy peers that may call the orchestrator and inference; if empty, any
  monitoringNamespace: monitoring
  kedaNamespace: keda
  apiServerPorts: [443, 6443, 8443]
  extraEgress: [] # rules for every pod, such as one for a proxy

extraEnv: [] # for every mcbm container
