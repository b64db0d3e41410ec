# pretrain on 64 GPUs
# Once all pods are there, the first runs: /venv/bin/python -m seatrial.job.supervisor /fsx/seatrial/results/runs/pretrain-64gpu/001
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: seatrial-pretrain-64gpu-token-0000
  labels:
    app.kubernetes.io/managed-by: seatrial
    seatrial/job: seatrial-pretrain-64gpu-token-0000
  namespace: kubeflow
spec:
  runPolicy:
    suspend: true
    ttlSecondsAfterFinished: 604800
    cleanPodPolicy: Running
  pytorchReplicaSpecs:
    Worker:
      replicas: 8
      restartPolicy: Never
      template:
        metadata:
          labels:
            app.kubernetes.io/managed-by: seatrial
            seatrial/job: seatrial-pretrain-64gpu-token-0000
          annotations:
            cluster-autoscaler.kubernetes.io/safe-to-evict: 'false'
            karpenter.sh/do-not-disrupt: 'true'
            sidecar.istio.io/inject: 'false'
        spec:
          containers:
          - name: pytorch
            command:
            - /venv/bin/python
            - -EPm
            - seatrial.job.keeper.main
            - /fsx/seatrial/results/runs/pretrain-64gpu/001/seatrial-pretrain-64gpu-token-0000
            - $(SEATRIAL_INDEX)
            - $(SEATRIAL_NODE)
            - $(SEATRIAL_ADDRESS)
            env:
            - name: SEATRIAL_INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['training.kubeflow.org/replica-index']
            - name: SEATRIAL_NODE
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: SEATRIAL_ADDRESS
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: HOME
              value: /tmp
            - name: USER
              value: me
            image: registry.example/vjepa2:2026-01-31
            resources:
              requests:
                cpu: '180'
                memory: 200Gi
                nvidia.com/gpu: '8'
                vpc.amazonaws.com/efa: '32'
              limits:
                memory: 220Gi
                nvidia.com/gpu: '8'
                vpc.amazonaws.com/efa: '32'
            volumeMounts:
            - name: shm
              mountPath: /dev/shm
            - name: shared-0
              mountPath: /fsx
            terminationMessagePolicy: FallbackToLogsOnError
            envFrom:
            - secretRef:
                name: seatrial-pretrain-64gpu-token-0000
          volumes:
          - name: shm
            emptyDir:
              medium: Memory
              sizeLimit: 200Gi
          - name: shared-0
            persistentVolumeClaim:
              claimName: fsx-claim
          securityContext:
            runAsUser: 1000
            runAsGroup: 100
            supplementalGroups:
            - 7
          terminationGracePeriodSeconds: 60
          activeDeadlineSeconds: 5460
          enableServiceLinks: false
          automountServiceAccountToken: false
          affinity:
            podAntiAffinity:
              preferredDuringSchedulingIgnoredDuringExecution:
              - weight: 100
                podAffinityTerm:
                  labelSelector:
                    matchLabels:
                      seatrial/job: seatrial-pretrain-64gpu-token-0000
                  topologyKey: kubernetes.io/hostname
          tolerations:
          - key: nvidia.com/gpu
            operator: Exists
            effect: NoSchedule
---
apiVersion: v1
kind: Secret
metadata:
  name: seatrial-pretrain-64gpu-token-0000
  labels:
    app.kubernetes.io/managed-by: seatrial
    seatrial/job: seatrial-pretrain-64gpu-token-0000
  namespace: kubeflow
immutable: true
stringData:
  SEATRIAL_JOB_SECRET: (hidden)
  WANDB_API_KEY: (hidden)
