# E1 on 16 GPUs
# Once all pods are there, the first runs: /venv/bin/python -m seatrial.job.supervisor /shared/results/runs/E1-16gpu/001
---
apiVersion: batch/v1
kind: Job
metadata:
  name: seatrial-e1-16gpu-token-0000
  labels:
    app.kubernetes.io/managed-by: seatrial
    seatrial/job: seatrial-e1-16gpu-token-0000
    kueue.x-k8s.io/queue-name: team
  annotations:
    owner: me
  namespace: research
spec:
  suspend: true
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  ttlSecondsAfterFinished: 604800
  podFailurePolicy:
    rules:
    - action: FailJob
      onPodConditions:
      - type: DisruptionTarget
        status: 'True'
  template:
    metadata:
      labels:
        app.kubernetes.io/managed-by: seatrial
        seatrial/job: seatrial-e1-16gpu-token-0000
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict: 'false'
        sidecar.istio.io/inject: 'false'
    spec:
      restartPolicy: Never
      containers:
      - name: pytorch
        command:
        - /venv/bin/python
        - -EPm
        - seatrial.job.keeper.main
        - /shared/results/runs/E1-16gpu/001/seatrial-e1-16gpu-token-0000
        - $(SEATRIAL_INDEX)
        - $(SEATRIAL_NODE)
        - $(SEATRIAL_ADDRESS)
        env:
        - name: SEATRIAL_INDEX
          valueFrom:
            fieldRef:
              fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
        - name: SEATRIAL_NODE
          valueFrom:
            fieldRef:
              fieldPath: spec.nodeName
        - name: SEATRIAL_ADDRESS
          valueFrom:
            fieldRef:
              fieldPath: status.podIP
        - name: HOME
          value: /shared
        - name: USER
          value: me
        - name: THREADS
          value: '4'
        image: registry.example/trainer:1
        resources:
          requests:
            cpu: '32'
            example.com/gpu: '8'
          limits:
            example.com/gpu: '8'
        volumeMounts:
        - name: shm
          mountPath: /dev/shm
        - name: shared-0
          mountPath: /shared
        - name: shared-1
          mountPath: /data
        terminationMessagePolicy: FallbackToLogsOnError
        envFrom:
        - secretRef:
            name: wandb
        - secretRef:
            name: seatrial-e1-16gpu-token-0000
      volumes:
      - name: shm
        emptyDir:
          medium: Memory
          sizeLimit: 64Gi
      - name: shared-0
        persistentVolumeClaim:
          claimName: home
      - name: shared-1
        persistentVolumeClaim:
          claimName: data
      securityContext:
        runAsUser: 0
        runAsGroup: 100
        supplementalGroups:
        - 7
      terminationGracePeriodSeconds: 60
      activeDeadlineSeconds: 5460
      enableServiceLinks: false
      automountServiceAccountToken: true
      subdomain: seatrial-e1-16gpu-token-0000
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              labelSelector:
                matchLabels:
                  seatrial/job: seatrial-e1-16gpu-token-0000
              topologyKey: kubernetes.io/hostname
      nodeSelector:
        pool: h100
        spot: 'false'
      tolerations:
      - key: gpu
        value: 'true'
        effect: NoExecute
        tolerationSeconds: 30
      serviceAccountName: trainer
      priorityClassName: high
      hostNetwork: true
      imagePullSecrets:
      - name: registry
---
apiVersion: v1
kind: Secret
metadata:
  name: seatrial-e1-16gpu-token-0000
  labels:
    app.kubernetes.io/managed-by: seatrial
    seatrial/job: seatrial-e1-16gpu-token-0000
  namespace: research
immutable: true
stringData:
  SEATRIAL_JOB_SECRET: (hidden)
  WANDB_API_KEY: (hidden)
---
apiVersion: v1
kind: Service
metadata:
  name: seatrial-e1-16gpu-token-0000
  labels:
    app.kubernetes.io/managed-by: seatrial
    seatrial/job: seatrial-e1-16gpu-token-0000
  namespace: research
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    seatrial/job: seatrial-e1-16gpu-token-0000
