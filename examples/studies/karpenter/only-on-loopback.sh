# Karpenter's ports listen on every interface, so it is run only where there is no route to it.
if grep -qv '^Iface' /proc/net/route; then
  echo "Run this study in a network namespace of its own, as docs/operate/components.md shows." >&2
  exit 1
fi
exec "$@"
