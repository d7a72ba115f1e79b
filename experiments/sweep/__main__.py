from experiments.sweep import command

command.main()
