{{- $identity := .Values.workloadIdentity }}
{{- if .Values.serviceAccount.create }}
{{- $annotations := .Values.serviceAccount.annotations | default dict | deepCopy }}
{{- with $identity.clientId }}{{ $_ := set $annotations "azure.workload.identity/client-id" . }}{{ end }}
{{- with $identity.tenantId }}{{ $_ := set $annotations "azure.workload.identity/tenant-id" . }}{{ end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "tripgate.metadata" (list . dict .Values.serviceAccount.name) | nindent 2 }}
  annotations: {{ toJson $annotations }}
{{- else if $identity.clientId }}
{{- fail "workloadIdentity.clientId needs serviceAccount.create. For an annotated account of your own, set podLabels to {azure.workload.identity/use: \"true\"} instead" }}
{{- end }}
