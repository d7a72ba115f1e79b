from experiments.evaluate import command

command.main()
