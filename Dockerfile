FROM python:3.11.14-slim-bookworm

# What the Graphviz in pygraphviz's wheel loads from the system.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libexpat1 libglib2.0-0 libx11-6 libxext6 libxrender1 \
    && rm -r /var/lib/apt/lists
COPY requirements.txt /tmp/
RUN pip install --no-cache-dir -r /tmp/requirements.txt && python -c "import pygraphviz"
RUN --mount=target=/source pip install --no-cache-dir --no-deps /source \
    && useradd --uid 10001 --home-dir /data --create-home skillops

USER 10001
ENV SKILLOPS_DATA_DIR=/data PYTHONUNBUFFERED=1
WORKDIR /data
EXPOSE 8000
CMD ["skillops", "web", "--bind", "0.0.0.0:8000"]
