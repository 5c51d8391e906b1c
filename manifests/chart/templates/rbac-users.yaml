{{- if and .Values.rbac.create .Values.rbac.aggregateToUserRoles (empty .Values.namespaces) }}
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "create, update, patch, delete, deletecollection" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "sla-planner.name" $ }}-{{ $role }}
  labels:
    {{- include "sla-planner.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - apiGroups: [sla-planner.dev]
    resources: [slapolicies]
    verbs: [{{ $verbs }}]
{{- end }}
{{- end }}
