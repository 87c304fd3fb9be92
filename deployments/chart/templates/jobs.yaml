{{- range $model, $_ := .Values.configs }}
{{- $commands := dict "training" (list "train" (printf "--config=/configs/%s.toml" $model)) }}
{{- $commands = set $commands "monitor" (list "monitor" (printf "--model=%s" $model)) }}
{{- range $job, $command := $commands }}
{{- $own := get $.Values $job }}
{{- if $own.enabled }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- $slug := regexReplaceAll "[^a-z0-9]+" (lower $model) "-" | trunc 18 | trimAll "-" }}
  name: {{ printf "%s-%s-%s" (include "clickrank.name" $) $job $slug | quote }}
  labels: {{- include "clickrank.labels" $ | nindent 4 }}
spec:
  schedule: {{ quote $own.schedule }}
  timeZone: {{ quote $.Values.timeZone }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      activeDeadlineSeconds: {{ mul $own.hours 3600 }}
      template:
        metadata:
          labels: {{- include "clickrank.labels" $ | nindent 12 }}
        spec:
          {{- include "clickrank.pod" (list $ $own) | nindent 10 }}
          restartPolicy: Never
          containers:
            - name: {{ $job }}
              {{- include "clickrank.container" (list $ $own) | nindent 14 }}
              args: {{ prepend $command "clickrank" | toJson }}
{{- end }}
{{- end }}
{{- end }}
