apiVersion: v1
kind: Service
metadata:
  {{- include "sla-planner.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "sla-planner.selectorLabels" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
