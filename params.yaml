# Which suite `snakemake` and `dvc repro` build. docs/settings.md describes this file.
suite: quick

suites:
  quick:
    title: A first look at replaybench
    studies: [first_online, first_cares, first_efc, first_diet, first_arc]
    note: A demonstration on 1,797 digits, not evidence.
  tour:
    title: Every kind of table and figure
    studies: [quick_main, quick_tuning, quick_blurry, quick_analyses, quick_cares,
              quick_cares_ablations, quick_cares_sweeps, quick_cares_stream, quick_selectors,
              quick_efc, quick_efc_ablations, quick_efc_probe, quick_diet, quick_diet_budgets,
              quick_arc, quick_arc_diagnostic, quick_modern]
    note: A demonstration on 1,797 digits, not evidence.
  mnist:
    title: ER and DER++ on MNIST, against their published figures
    studies: [mnist_split, mnist_permuted, mnist_rotated]
  cpu:
    title: Continual-learning papers, put to the test
    scoreboard: paper
    studies: [cpu_cifar10, cpu_table1, cpu_table2, cpu_blurry, cpu_blur_levels, cpu_limited,
              cpu_limited_plain, cpu_limited_first, cpu_anytime, cpu_task_switch, cpu_drift,
              cpu_cares_search, cpu_cares_stream, cpu_cares_capacity,
              cpu_cares_imbalanced, cpu_cares_conditions, cpu_cares_readings,
              cpu_cares_learner, cpu_cares_whole, cpu_cares_inception, cpu_cares_parts,
              cpu_cares_tuned, cpu_cares_small, full_efc_lead, cpu_efc_whole,
              cpu_fetril_rotation, cpu_efc, cpu_efc_control,
              cpu_pass_short, cpu_diet_mae, cpu_diet, cpu_diet_budgets, cpu_diet_labels,
              cpu_arc_hosts, full_arc, cpu_arc,
              cpu_arc_diagnostic, cpu_arc_parts, cpu_adapters, mnist_split, mnist_permuted,
              mnist_rotated, full_frozen, cpu_modern, cpu_rar, modern_rar_readings, modern_rar_two,
              cpu_randumb, cpu_frozen, cpu_pacs, cpu_modern_short, cpu_mkd_short, cpu_prompts_short,
              cpu_si_blurry, short_multi_epoch, short_ssre, short_slca, short_cassle]
    findings:
      ER-ACE: >-
        ER-ACE (Caccia et al., ICLR 2022) is online replay with an asymmetric cross-entropy.
        Our accuracies match its Tables 1 and 2 to within 2 points on average, in nearly the same order. ER-ACE
        beats ER without augmentation, and is not shown to with it. Appendix K, on little data, is not reproduced.
      CARES: >-
        CARES (2026) chooses exemplars that cover each class in a pretrained feature space. With a learner fitted to them, we
        reach its class-incremental accuracies. Its lead is not reproduced: on neither protocol is it shown to beat a
        class-balanced random choice. We know the paper's numbers only from a summary.
      EFC: >-
        EFC (Magistri et al., ICLR 2024) stores no images, and limits feature drift where old classes need it. At the paper's
        own scale its final accuracy from a cold start, in equal tasks, matches the number that other papers quote. On two
        seeds its lead over FeTrIL is about half of the paper's. With a narrow network on the same data, it beats both FeTrIL and
        feature distillation.
      DietCL: >-
        DietCL (Zhang et al., ICLR 2024) learns from few labels on a compute budget.
        From ViT-MAE at 64 px, and from a tiny model of our own, it is not shown to beat the paper's replay baseline or
        plain replay. From the tiny model it gains from a larger budget. Both studies are far smaller than the paper's.
      ARC: >-
        ARC (Chen et al., ICLR 2025) corrects a classifier at test time.
        On frozen ViT-B/16 and DINOv2 features, it helps classifiers that are biased towards the newest task, and is not
        shown to help others. One seed of its paper's eight base methods, on a small ViT, shows the same pattern.
      MNIST: >-
        With ten seeds, Split, Permuted and Rotated MNIST match to within a point on average, and DER++ beats ER with every
        buffer. One cell of 21 is lower.
      Newer baselines: >-
        On ViT-B/16 features, SimpleCIL and RanPAC are reproduced. In RAR's table, ER is reproduced and RAR is higher. The
        other methods have no first-hand figure at a protocol that we have run.
    on_code_change: keep
  cpu_pending:
    studies: [cpu_cares_stream_whole, cpu_table1_whole, cpu_arc_hosts_whole, cpu_cares, modern_rar, full_efc]
    on_code_change: keep
  # The papers at their full size. Try one first: replaybench build er_ace --smoke
  paper:
    title: Five continual-learning papers, and newer baselines
    on_code_change: keep
    suites: [er_ace, cares, efc, dietcl, arc, baselines]
  er_ace:
    title: ER-ACE and ER-AML, online replay
    on_code_change: keep
    studies: [online_cifar10, online_gdumb, online_20_tasks, online_20_tasks_curves,
              online_controls, online_blurry, online_blur_levels, online_task_switch,
              online_current_task, online_drift, online_gradient_norm, online_negatives,
              online_triplet, online_features, online_buffer_overlap, online_balanced,
              online_der_ace, online_limited, online_compute]
  cares:
    title: CARES, exemplar selection
    on_code_change: keep
    studies: [online_selectors, cares_cifar100, cares_same_learner, cares_tiny_imagenet,
              cares_ablations, cares_gamma_pool, cares_stream, cares_encoders, cares_capacity,
              cares_capacity_tasks]
  efc:
    title: EFC, exemplar-free learning
    on_code_change: keep
    studies: [efc_main, efc_pass, efc_ssre, efc_warm_5, efc_imagenet_1k, efc_ablations,
              efc_linear_probe, efc_perturbation, efc_pretrained]
  dietcl:
    title: DietCL, sparse labels on a compute budget
    on_code_change: keep
    studies: [diet_main, diet_components, diet_budgets, diet_label_rates, diet_lengths, diet_orders,
              diet_threshold, diet_cifar100]
  arc:
    title: ARC, test-time adaptation
    on_code_change: keep
    studies: [arc_main, arc_features, arc_ablations, arc_thresholds, arc_diagnostic, arc_online]
  baselines:
    title: Newer baselines, and DER++ on MNIST
    on_code_change: keep
    studies: [modern_cifar10, modern_rar, modern_rar_readings, modern_rar_two, modern_scr,
              modern_small, modern_wide, modern_mose, modern_frozen, modern_randumb, modern_prompts,
              modern_domains, mnist_split, mnist_permuted, mnist_rotated]
  multi_epoch:
    title: Mammoth's and PyCIL's protocols
    on_code_change: keep
    studies: [seq_cifar10, seq_cifar100, seq_tiny_imagenet, pycil_cifar100_b10, pycil_cifar100_b50]

# Your own studies go here. The papers' are in workflow/studies.
studies: {}
