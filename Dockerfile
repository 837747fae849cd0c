FROM python:3.11.14-slim-bookworm

COPY requirements.txt /tmp/
RUN pip install --no-cache-dir -r /tmp/requirements.txt
RUN --mount=target=/source pip install --no-cache-dir --no-deps /source \
    && useradd --uid 10001 --home-dir /data --create-home skillops

USER 10001
ENV SKILLOPS_DATA_DIR=/data PYTHONUNBUFFERED=1
WORKDIR /data
EXPOSE 8000
CMD ["skillops", "serve", "--bind", "0.0.0.0:8000"]
