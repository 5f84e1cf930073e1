# One target per service, each with only the packages that it imports, at the versions in requirements.lock.
# BASE needs python3 (3.11 or later) with its venv module. The TorchServe target also needs apt.
ARG BASE=docker.io/library/python:3.11-slim
ARG VARIANT=cpu

FROM ${BASE} AS python
RUN python3 -m venv /opt/venv \
    && useradd --uid 10001 --user-group --home-dir /tmp --no-create-home mcbm \
    && install --directory --owner mcbm --group mcbm /cache
COPY requirements.lock /opt/requirements.lock
ENV PATH=/opt/mcbm/bin:/opt/venv/bin:$PATH \
    PIP_CONSTRAINT=/opt/requirements.lock \
    PIP_NO_CACHE_DIR=1

FROM python AS project
COPY . /source
RUN pip install --no-deps --target /opt/mcbm /source

FROM python AS cpu
ENV TORCH_INDEX=https://download.pytorch.org/whl/cpu

# PyPI's torch brings its own CUDA libraries. The driver comes from the node, which may mount it at this path.
FROM python AS cuda
ENV TORCH_INDEX=https://pypi.org/simple \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM ${VARIANT} AS common
RUN pip install --no-deps --index-url "$TORCH_INDEX" torch
RUN pip install torch numpy pillow safetensors pyarrow pydantic pydantic-settings pyyaml typer rich \
    grpcio grpcio-health-checking grpcio-reflection protobuf minio prometheus-client structlog \
    fastapi fastapi-offline uvicorn
# Only /tmp and /cache are written to, so the root file system can be read-only.
ENV PYTHONPATH=/opt/mcbm \
    MCBM_HOST=0.0.0.0 \
    HF_HOME=/cache/huggingface \
    XDG_CACHE_HOME=/cache
WORKDIR /tmp
EXPOSE 8000 50051

FROM common AS image-text
RUN pip install huggingface-hub transformers

FROM image-text AS backbones
RUN pip install --no-deps --index-url "$TORCH_INDEX" torchvision
RUN pip install timm scipy

FROM backbones AS activation-extractor
COPY --from=project /opt/mcbm /opt/mcbm
USER 10001:10001
CMD ["mcbm", "service", "activation-extractor"]

FROM common AS sae-trainer
COPY --from=project /opt/mcbm /opt/mcbm
USER 10001:10001
CMD ["mcbm", "service", "sae-trainer"]

FROM image-text AS concept-namer
RUN pip install openai
COPY --from=project /opt/mcbm /opt/mcbm
USER 10001:10001
CMD ["mcbm", "service", "concept-namer"]

FROM common AS annotator
RUN pip install openai
COPY --from=project /opt/mcbm /opt/mcbm
USER 10001:10001
CMD ["mcbm", "service", "annotator"]

FROM common AS cbm-trainer
RUN pip install glm-saga
COPY --from=project /opt/mcbm /opt/mcbm
USER 10001:10001
CMD ["mcbm", "service", "cbm-trainer"]

# Also the image of each run's Job, which reads the model itself when the data is an s3:// prefix.
FROM backbones AS orchestrator
RUN pip install httpx jinja2 kubernetes
COPY --from=project /opt/mcbm /opt/mcbm
USER 10001:10001
CMD ["mcbm", "service", "orchestrator"]

FROM common AS inference
RUN pip install python-multipart uvloop httptools
COPY --from=project /opt/mcbm /opt/mcbm
USER 10001:10001
CMD ["mcbm", "service", "inference"]

# Optional, in place of inference.
FROM common AS torchserve
RUN apt-get update \
    && apt-get install --yes --no-install-recommends default-jre-headless \
    && rm -r /var/lib/apt/lists
RUN pip install torchserve
COPY --from=project /opt/mcbm /opt/mcbm
COPY deploy/start-torchserve.py /opt/mcbm/bin/start-torchserve
USER 10001:10001
CMD ["start-torchserve"]
