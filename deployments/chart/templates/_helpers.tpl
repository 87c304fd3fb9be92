{{- define "clickrank.name" -}}
{{ .Release.Name | trunc 24 | trimSuffix "-" }}
{{- end }}

{{- define "clickrank.labels" -}}
app.kubernetes.io/name: clickrank
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "clickrank.serviceLabels" -}}
{{ include "clickrank.labels" . }}
app.kubernetes.io/component: service
{{- end }}

{{/* What every pod has. It takes the root and the values of its kind, as a list. */}}
{{- define "clickrank.pod" -}}
{{- $root := first . }}
{{- $own := last . -}}
serviceAccountName: {{ include "clickrank.name" $root | quote }}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson $root.Values.imagePullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: 1000
  fsGroup: 1000
  seccompProfile: {type: RuntimeDefault}
volumes:
  - name: tmp
    emptyDir: {}
  - name: configs
    configMap: {name: {{ include "clickrank.name" $root | quote }}}
  - name: work
    {{- if $own.volumeClaim }}
    persistentVolumeClaim: {claimName: {{ quote $own.volumeClaim }}}
    {{- else }}
    emptyDir: {sizeLimit: {{ quote $own.disk }}}
    {{- end }}
{{- end }}

{{/* Likewise, for its container. */}}
{{- define "clickrank.container" -}}
{{- $root := first . }}
{{- $own := last . -}}
image: {{ required "Set image to one that is built from deployments/Dockerfile." $root.Values.image | quote }}
resources: {{ toJson $own.resources }}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  - {name: work, mountPath: /models}
  - {name: configs, mountPath: /configs}
envFrom:
  - secretRef: {name: {{ $root.Values.existingSecret | default (include "clickrank.name" $root) | quote }}}
env:
  - name: CLICKRANK_REGISTRY
    value: {{ required "Set registry to a place in a bucket." $root.Values.registry | quote }}
  {{- with $own.forwardedAllowIps }}
  - {name: FORWARDED_ALLOW_IPS, value: {{ quote . }}}
  {{- end }}
  {{- range $name, $value := $root.Values.env }}
  - {name: {{ quote $name }}, value: {{ quote $value }}}
  {{- end }}
{{- end }}
