# Unless Kueue makes its own certificates, it reads some from a fixed path. So it gets an /etc of
# its own, which no other process sees.
set -e
mount -t tmpfs none /etc
mkdir -p /etc/kueue/metrics
ln -s "$(CERT_DIR)" /etc/kueue/metrics/certs
exec kueue --config="$(DIR)/config.yaml"
