ARG BASE=python:3.11.15-slim-bookworm

FROM $BASE AS build
WORKDIR /src
COPY deploy/requirements.txt ./
RUN python -m venv --without-pip /opt/gridmedian \
    && pip --python /opt/gridmedian/bin/python install --no-cache-dir --no-deps --only-binary :all: -r requirements.txt \
    && find /opt/gridmedian/lib -type d -name tests -prune -exec rm -r {} +
COPY pyproject.toml README.md LICENSE ./
COPY schemas schemas
COPY service service
RUN pip wheel --no-cache-dir --no-deps --wheel-dir dist . \
    && pip --python /opt/gridmedian/bin/python install --no-index dist/*.whl \
    && cp service/gridmedian/data/atlantic_storms.csv.gz /opt/gridmedian/
# numba reuses compiled kernels only on the CPU they were compiled for. Naming a class of CPU makes them
# valid on every host, and gives every replica the same arithmetic. launch.sh reads the name back.
ARG CPU=x86-64-v3
RUN if [ "$(uname -m)" = x86_64 ]; then echo "$CPU"; else echo generic; fi > /opt/gridmedian/cpu \
    && NUMBA_CPU_NAME=$(cat /opt/gridmedian/cpu) NUMBA_CPU_FEATURES="" NUMBA_CACHE_DIR=/opt/gridmedian/kernels \
        /opt/gridmedian/bin/python -m gridmedian.warmup
COPY deploy/launch.sh deploy/probe.py /opt/gridmedian/
RUN chmod -R a+rX /opt/gridmedian && chmod a+x /opt/gridmedian/launch.sh

FROM $BASE
COPY --from=build /opt/gridmedian /opt/gridmedian
RUN ln -s /opt/gridmedian/launch.sh /usr/local/bin/gridmedian
ENV PYTHONUNBUFFERED=1 HOME=/tmp NUMBA_CACHE_DIR=/tmp/kernels
# The container's network is the boundary: nothing reaches this port unless it is published.
ENV GRIDMEDIAN_METRICS_HOST=0.0.0.0
USER 65532:65532
WORKDIR /tmp
EXPOSE 9464
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["python", "-I", "/opt/gridmedian/probe.py"]
ENTRYPOINT ["gridmedian"]
CMD ["run"]
