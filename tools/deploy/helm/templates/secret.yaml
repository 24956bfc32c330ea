# A Secret rather than a ConfigMap, since a routes file may hold passwords and webhooks' URLs.
apiVersion: v1
kind: Secret
metadata:
  {{- include "tripgate.metadata" (list . dict) | nindent 2 }}
data:
  routes.yaml: {{ include "tripgate.routesFile" . | b64enc | quote }}
