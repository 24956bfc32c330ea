{{- /* Users' values are written with toJson, which is YAML that no text can break out of. */}}
{{- $name := include "tripgate.name" . }}
{{- $labels := merge (include "tripgate.selector" . | fromYaml) (.Values.podLabels | default dict) }}
{{- if .Values.workloadIdentity.clientId }}{{ $_ := set $labels "azure.workload.identity/use" "true" }}{{ end }}
{{- /* A change to either of these replaces the pods. */}}
{{- $checksum := list (include "tripgate.routesFile" .) .Values.workloadIdentity | toJson | sha256sum }}
{{- $tag := .Values.image.tag | default .Chart.AppVersion }}
{{- $repository := .Values.image.repository | required "image.repository: no image is published, so build tools/deploy/Dockerfile and name yours" }}
{{- $host := .Values.metrics.host }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tripgate.metadata" (list . dict) | nindent 2 }}
spec:
  {{- if not (or .Values.keda.enabled (kindIs "invalid" .Values.replicas)) }}
  replicas: {{ int .Values.replicas }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "tripgate.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{ toJson $labels }}
      annotations: {{ merge (dict "checksum/config" $checksum) (.Values.podAnnotations | default dict) | toJson }}
    spec:
      serviceAccountName: {{ include "tripgate.serviceAccountName" . | toJson }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ include "tripgate.gracePeriod" . }}
      securityContext: {{ toJson .Values.podSecurityContext }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "affinity" "tolerations" "topologySpreadConstraints" "priorityClassName" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- with .Values.app }}
      {{- if semverCompare "<1.29.0-0" $.Capabilities.KubeVersion.Version }}
      {{- fail (print "app needs the sidecar containers of Kubernetes 1.29, and this is " $.Capabilities.KubeVersion.Version) }}
      {{- end }}
      # The app takes the sidecar's place, which starts first and stops last. So the app is there
      # for tripgate's first call, and for the calls that finish during a stop.
      initContainers:
        - {{ merge (dict "restartPolicy" "Always") . (dict "name" "app") | toJson }}
      {{- end }}
      containers:
        - name: tripgate
          image: {{ print $repository (ternary "@" ":" (hasPrefix "sha256:" $tag)) $tag | toJson }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - {{ printf (ternary "--metrics=[%s]:%d" "--metrics=%s:%d" (contains ":" $host)) $host (int .Values.metrics.port) | toJson }}
            {{- with include "tripgate.maxBuffer" . }}
            - --max-buffer={{ . }}
            {{- end }}
          env:
            # Variables rather than flags, so that commands under `kubectl exec` have them too.
            - {name: TRIPGATE_CONFIG, value: /etc/tripgate/config/routes.yaml}
            - {name: TRIPGATE_CONTROL, value: /run/tripgate/control}
            {{- range .Values.env }}
            {{- if regexMatch "^TRIPGATE_(MAX_BUFFER|STOP_TIMEOUT)$" .name }}
            {{- fail (printf "env: set %s in config, where the chart can fit the pod to it" (trimPrefix "TRIPGATE_" .name | lower | replace "_" "-")) }}
            {{- end }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: tripgate, containerPort: {{ int .Values.metrics.port }}}
          {{- range $key := list "envFrom" "livenessProbe" "readinessProbe" "resources" "securityContext" }}
          {{- with get $.Values $key }}
          {{ $key }}: {{ toJson . }}
          {{- end }}
          {{- end }}
          # So that `kubectl describe pod` shows why a routes file was refused.
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tripgate-config, mountPath: /etc/tripgate/config, readOnly: true}
            - {name: tripgate-run, mountPath: /run/tripgate}
            - {name: tripgate-tmp, mountPath: /tmp}
            {{- range $i, $secret := .Values.secrets }}
            - {name: tripgate-secret-{{ $i }}, mountPath: {{ print "/etc/tripgate/secrets/" $secret | toJson }}, readOnly: true}
            {{- end }}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: tripgate-config, secret: {secretName: {{ toJson $name }}}}
        - {name: tripgate-run, emptyDir: {}}
        - {name: tripgate-tmp, emptyDir: {}}
        {{- range $i, $secret := .Values.secrets }}
        {{- if eq $secret $name }}{{ fail (printf "secrets: the chart keeps the routes file in a Secret named %s, so rename yours" $name) }}{{ end }}
        - {name: tripgate-secret-{{ $i }}, secret: {secretName: {{ toJson $secret }}}}
        {{- end }}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
