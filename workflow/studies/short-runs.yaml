# A-GEM, BiC, X-DER, SSRE, SLCA and CaSSLe on a part of CIFAR-10, in minutes on one core. Nothing was
# tuned. These show whether each method learns from real images, and cannot rank them.

variants:
  slca_unaligned: {method: slca, slca.align_epochs: 0, label: "SLCA, no alignment", colour: "#80cdc1"}

studies:
  short_multi_epoch:
    title: A-GEM, BiC and X-DER on a twentieth of CIFAR-10
    group: Newer baselines
    note: &short A short, untuned run on real images. It is not a reproduction.
    settings: &part
      {dataset: cifar10, train_per_class: 250, test_per_class: 100, backbone: narrow_resnet10,
       augment: true, epochs: 4, batch_size: 32, anytime: none}
    grid: {method: [finetune, er, agem, bic, xder], buffer: [200], lr: [0.03]}
    overrides:
      er: &replayed {replay_batch_size: 32}
      agem: *replayed
      xder: {<<: *replayed, xder.views: 2, xder.contrast_draw: 16}
    seeds: 3
    tables: &accuracy [{columns: [], metrics: [final_acc, within_task_acc, learning_acc, tflops]}]
    figures: []

  short_ssre:
    title: SSRE on a twentieth of CIFAR-10, after a first task of six classes
    group: Newer baselines
    note: >-
      A short, untuned run on real images. SSRE keeps its first task but does not learn the later ones, and ends below
      fine-tuning. The likely cause, which we have not tested, is four epochs at its low learning rate.
    settings: {<<: *part, tasks: 3, first_classes: 6, class_order: sorted, normalize: dataset}
    grid: {method: [finetune, ssre]}
    overrides: {finetune: {lr: 0.03}}
    seeds: 3
    tables: *accuracy
    figures: []

  short_slca:
    title: SLCA on a hundredth of CIFAR-10, with ViT-Ti/16 at 64 px
    group: Newer baselines
    note: *short
    settings:
      {<<: *part, train_per_class: 50, test_per_class: 30, epochs: 2, batch_size: 16, input_size: 64,
       backbone: timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k, task_checkpoints: false}
    grid: {method: [slca_unaligned, slca]}
    seeds: 3
    tables: *accuracy
    figures: []

  short_cassle:
    title: CaSSLe on CIFAR-10 with 1% of labels, without pretraining
    group: Newer baselines
    note: *short
    settings: {dataset: cifar10, test_per_class: 100, label_rate: 0.01, backbone: vit_micro, budget_steps: 25}
    grid: {method: [diet_er, cassle]}
    overrides: {cassle: {cassle.width: 256}}
    seeds: 3
    tables: *accuracy
    figures: []
