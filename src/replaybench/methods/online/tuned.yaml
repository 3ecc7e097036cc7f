# The values that won the ER-ACE authors' released search (github.com/pclucas14/AML), by final
# validation accuracy. "+" is with augmentation. A list is for 20, 50 and 100 slots per class;
# other sizes were not searched and take the last, as in their code.
slots_per_class: [20, 50, 100]
methods:
  er: &er
    lr: {cifar10: 0.1, cifar10+: 0.01, cifar100: [0.1, 0.01, 0.1], cifar100+: 0.01,
         mini_imagenet: [0.1, 0.01, 0.01], mini_imagenet+: 0.01}
  finetune: *er
  er_ace:
    lr: {cifar10: [0.01, 0.1, 0.1], cifar10+: [0.1, 0.1, 0.01], cifar100: [0.1, 0.01, 0.1],
         cifar100+: [0.1, 0.1, 0.01], mini_imagenet: 0.1, mini_imagenet+: [0.1, 0.1, 0.01]}
  er_aml:
    lr: {cifar10: 0.1, cifar10+: [0.01, 0.1, 0.1], cifar100: 0.1, cifar100+: [0.01, 0.1, 0.1],
         mini_imagenet: 0.1, mini_imagenet+: [0.01, 0.1, 0.01]}
    er_aml.temperature: {cifar10: 0.2, cifar10+: [0.3, 0.1, 0.1], cifar100: 0.1, cifar100+: 0.1,
                         mini_imagenet: [0.1, 0.1, 0.2], mini_imagenet+: 0.1}
  der_pp:
    der_pp.alpha: &alpha {cifar10+: [0.75, 0.75, 0.25], cifar100+: 0.25, mini_imagenet+: [0.25, 0.5, 0.25]}
  der_pp_ace:
    der_pp_ace.alpha: *alpha
  icarl:
    lr: {cifar10: 0.01, cifar10+: 0.01, cifar100: [0.1, 0.01, 0.01], cifar100+: [0.1, 0.1, 0.01],
         mini_imagenet: 0.01, mini_imagenet+: 0.01}
  mir:
    lr: {cifar10: 0.1, cifar10+: 0.01, cifar100: 0.1, cifar100+: 0.01,
         mini_imagenet: [0.1, 0.01, 0.01], mini_imagenet+: 0.01}
  ss_il:
    lr: {cifar10: 0.01, cifar10+: 0.01, cifar100: [0.01, 0.1, 0.01], cifar100+: 0.01,
         mini_imagenet: 0.01, mini_imagenet+: 0.01}
